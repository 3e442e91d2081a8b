"""What any program needs of its system: paths, text files, sizes, time and memory."""
