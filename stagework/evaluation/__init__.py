"""Results for each example, and the measures, intervals, comparisons and report from them."""
