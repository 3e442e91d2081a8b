"""Questions about the pages of a document: from their own text where they have any, and from pixels for the rest."""

from vlmcli.procedures.pages.answering import answer_pages, applies, plan_pages, searches

__all__ = ["answer_pages", "applies", "plan_pages", "searches"]
