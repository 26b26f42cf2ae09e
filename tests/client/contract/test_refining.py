from tests.search.test_refining import (
    index,
    test_a_reach_does_not_hide_queries_that_do_not_pair_up,
    test_a_reach_goes_with_pages_groups_and_stored_queries,
    test_bad_options_are_refused_by_name,
    test_diversity_is_maximal_marginal_relevance,
    test_diversity_passes_over_copies_in_a_hybrid_search,
    test_nothing_farther_is_returned,
    test_varied_pages_never_repeat_or_skip,
)
