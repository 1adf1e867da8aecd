"""The log, the metrics and the page. They only read the records of exchanges."""
