"""Models as they leave the program: text, pages, SQL and files."""
