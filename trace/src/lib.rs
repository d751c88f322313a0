//! What real jobs leave behind, and what it shows. Internal to collcheck: nothing here is stable.
