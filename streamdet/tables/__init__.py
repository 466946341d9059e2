"""Users' files, in and out. A file is read as its author meant it, or refused with the cause and the place."""
