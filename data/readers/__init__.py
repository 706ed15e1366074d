"""Readers of file formats, one a module. Their errors name the file and the line."""
