"""A name and raw arguments in, a call to an offered tool and the reason for each change out."""
