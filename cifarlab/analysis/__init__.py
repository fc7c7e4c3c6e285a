"""Reports, comparisons, pictures and export: everything that reads a run."""
