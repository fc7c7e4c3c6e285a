# Zagoruyko and Komodakis (2016), without dropout.
recipe: wrn-28-10
model: wrn-16-4
