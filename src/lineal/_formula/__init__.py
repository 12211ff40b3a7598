"""The language of formulas: its syntax, arithmetic and bases."""
