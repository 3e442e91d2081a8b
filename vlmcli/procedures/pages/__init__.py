"""Questions about the pages of a document: from their own text where they have any, and from pixels for the rest."""
