"""The methods of ExtenderService, apart from any transport."""
