"""What a user chooses before a conversion: recipes, target profiles, and the folders they use."""
