"""`captk serve`: captions over HTTP, and a page to drop photos on. docs/serving.md describes it."""
