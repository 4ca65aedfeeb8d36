"""Knowledge distillation: training one small student to imitate an ensemble."""
