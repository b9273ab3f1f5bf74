"""Finding tools and plugins, and building functions by the settings in force."""
