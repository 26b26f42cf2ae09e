"""What the vector stores for LangChain and LlamaIndex share."""
