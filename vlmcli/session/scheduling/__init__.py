"""Jobs in flight: their queue, deadlines and recovery."""
