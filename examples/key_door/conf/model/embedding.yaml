kind: embedding:EmbeddingConfig
width: 64
