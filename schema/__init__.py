"""The SQL: tables, views and named reports. It ships as geoindex.schema."""
