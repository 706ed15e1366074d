"""`probes explore`: one web page that shows the trees of a run or a sweep."""
