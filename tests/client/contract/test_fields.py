from tests.fields.test_fields import (
    index,
    test_a_field_answers_as_an_index_of_it_alone,
    test_an_item_without_any_vector_is_found_by_text_and_filters,
    test_every_call_that_measures_takes_a_field,
    test_items_come_back_with_none_where_they_have_no_vector,
    titles_alone,
)
