"""Everything that reads people's files and arrays: a reader for each form, and what turns them into Data."""
