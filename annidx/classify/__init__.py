"""Classification by nearest neighbours, built on the public index API."""
