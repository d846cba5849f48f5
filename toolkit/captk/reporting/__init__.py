"""Results for people to read: tables and charts."""
