"""The bytes on disk: the container that every saved file uses, its values, and videos."""
