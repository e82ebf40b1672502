"""Other formats, and generated scenes, to SK-VG's layout."""
