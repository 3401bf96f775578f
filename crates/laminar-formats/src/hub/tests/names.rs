//! The ways to name a model.

use super::*;

/// A repository as Unsloth lays one out. Each file holds its own tag.
pub(super) const QUANTS: &[(&str, &str)] = &[
    ("BF16/m-BF16-00001-of-00002.gguf", "BF16"),
    ("BF16/m-BF16-00002-of-00002.gguf", "more"),
    ("config.json", "{}"),
    ("m-F16.gguf", "F16"),
    ("m-Q2_K_L.gguf", "Q2_K_L"),
    ("m-Q2_K.gguf", "Q2_K"),
    ("m-Q4_K_M.gguf", "Q4_K_M"),
    ("m-Q8_0.gguf", "Q8_0"),
    ("m-UD-IQ1_S.gguf", "UD-IQ1_S"),
    ("a-mmproj-Q8_0.gguf", "projector"),
];

fn content(user: &User, model: &str) -> String {
    fs::read_to_string(user.get(model, Fetch::Weights).unwrap()).unwrap()
}

#[test]
fn every_name_on_a_model_card_finds_its_file() {
    let hub = Hub::start(QUANTS);
    let mut user = User::of(&hub);
    let names = [
        // The file that is cached first must not pass for the usual one.
        ("owner/name:Q8_0", "Q8_0"),
        ("owner/name", "Q4_K_M"),
        ("owner/name:latest", "Q4_K_M"),
        ("owner/name:q2_k", "Q2_K"),
        ("owner/name:BF16", "BF16"),
        ("owner/name:F16", "F16"),
        ("owner/name:IQ1_S", "UD-IQ1_S"),
        ("hf.co/owner/name:UD-IQ1_S", "UD-IQ1_S"),
        ("owner/name@main:Q2_K_L", "Q2_K_L"),
        ("https://huggingface.co/owner/name/", "Q4_K_M"),
        ("https://huggingface.co/owner/name/tree/main/BF16", "BF16"),
        ("https://huggingface.co/owner/name/blob/main/m-Q2_K.gguf", "Q2_K"),
        ("https://huggingface.co/owner/name/resolve/main/m-F16.gguf?download=true", "F16"),
        ("https://huggingface.co/owner/name?show_file_info=m-Q8_0.gguf", "Q8_0"),
    ];
    for offline in [false, true] {
        user.settings.offline = offline;
        for (model, expected) in names {
            assert_eq!(content(&user, model), expected, "{model}");
        }
    }
}

#[test]
fn a_revision_is_kept_apart_from_main() {
    let hub = Hub::start(&[("m.gguf", "main")]);
    let mut user = User::of(&hub);
    assert_eq!(content(&user, "owner/name"), "main");
    user.assert_refused("owner/name@refs/pr/1", "refs/pr/1");
    hub.state().branch = Some("refs%2Fpr%2F1");
    hub.commit("beef", &[("m.gguf", "proposed")]);
    for offline in [false, true] {
        user.settings.offline = offline;
        assert_eq!(content(&user, "owner/name@refs/pr/1"), "proposed");
        assert_eq!(content(&user, "https://huggingface.co/owner/name/tree/refs%2Fpr%2F1"), "proposed");
        assert_eq!(content(&user, "owner/name"), "main");
    }
}

#[test]
fn no_revision_leads_out_of_the_cache() {
    for model in ["owner/name@../../x", "owner/name@/x", "owner/name@", "hf.co/owner/name/tree/%2E%2E"] {
        assert_eq!(Name::parse(model), None, "{model}");
    }
}
