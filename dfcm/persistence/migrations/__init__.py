"""All code that reads what earlier releases wrote: documents, output directories and pickles.

Format 1 is that of dfcm 0.1, and format 2 that of dfcm 0.2 and later.
"""
