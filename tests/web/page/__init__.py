"""Browser tests of the page. This is a package so that its tests can share one browser instance."""
