//! Listing and removing what is cached.

use super::names::QUANTS;
use super::*;
use crate::hub::stored::{list, remove};

fn listed(user: &User) -> Vec<(String, u64)> {
    list(&user.settings).into_iter().map(|model| (model.name, model.bytes)).collect()
}

#[test]
fn only_what_is_named_is_removed() {
    let user = User::of(&Hub::start(QUANTS));
    for tag in ["BF16", "Q2_K", "Q2_K_L"] {
        user.get(&format!("owner/name:{tag}"), Fetch::Weights).unwrap();
    }
    let split = ("owner/name:BF16/m-BF16-00001-of-00002.gguf".to_owned(), 8);
    let small = ("owner/name:m-Q2_K.gguf".to_owned(), 4);
    let large = ("owner/name:m-Q2_K_L.gguf".to_owned(), 6);
    // It is fetched with any of them.
    let projector = ("owner/name:a-mmproj-Q8_0.gguf".to_owned(), 9);
    assert_eq!(listed(&user), [split.clone(), projector.clone(), small.clone(), large.clone()]);

    for absent in ["owner/name:Q8_0", "owner/name@other", "owner/nam", "..", "owner/name:../../refs/main.gguf"] {
        assert!(matches!(remove(absent, &user.settings), Err(FormatError::NotCached { .. })), "{absent}");
    }
    assert_eq!(remove("owner/name:Q2_K", &user.settings).unwrap(), small);
    assert_eq!(remove("owner/name:bf16", &user.settings).unwrap(), split);
    assert_eq!(listed(&user), [projector, large]);
    remove("owner/name", &user.settings).unwrap();
    assert!(!user.path("").exists());
}

#[test]
fn content_that_another_file_shares_stays() {
    let mut user = User::of(&Hub::start(&[("a-Q8_0.gguf", "same"), ("b-Q8_0.gguf", "same")]));
    for model in ["owner/name:a-Q8_0.gguf", "owner/name:b-Q8_0.gguf"] {
        user.get(model, Fetch::Weights).unwrap();
    }
    assert!(matches!(remove("owner/name:Q8_0", &user.settings), Err(FormatError::AmbiguousTag { .. })));
    assert_eq!(remove("owner/name:a-Q8_0.gguf", &user.settings).unwrap().1, 0);
    user.settings.offline = true;
    assert_eq!(fs::read(user.get("owner/name:Q8_0", Fetch::Weights).unwrap()).unwrap(), b"same");
}
