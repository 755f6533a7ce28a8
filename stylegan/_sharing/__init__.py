"""The parts of a model that is meant for other people: files without local paths, the Hub, a grid and a web page."""
