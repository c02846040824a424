"""KD-trees, ball trees and vantage-point trees."""
