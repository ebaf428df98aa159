"""Events to findings. Each module judges one part of the job; `logs.diagnosis` tells cause from echo."""
