id: Blackjack-v1
