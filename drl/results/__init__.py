"""From a trained run to a result: scores, videos, reports and exports."""
