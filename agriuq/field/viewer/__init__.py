"""The zoomable map and sortable table that the pages of `plots`, `spray` and `scout` carry."""
