"""Measures on a small real model, under a real llama.cpp and Ollama. They are too slow for CI."""
