"""Parse, call, show. No decisions are made here."""
