"""The recipe 'auto': ordinary settings, chosen from the data, the pace of the machine and short auditions."""
