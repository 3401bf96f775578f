//! Tokenizers read from folders and from GGUF files.

use laminar_text::{TextError, Tokenizer};
use serde_json::{Value, json};

use crate::{assert_refused, byte_level, fixture, gguf_with, in_folder, sentence_piece};

/// What transformers gives for `TEXT` with the llama fixture.
const IDS: &[u32] = &[260, 273, 9, 85, 223, 19, 20, 223, 130, 105, 175, 256, 102, 250, 16, 201, 201, 2, 310];
const TEXT: &str = "the cat's 12 é🦙.\n\n<|im_end|> then";

fn load(file: Value, settings: Value) -> Result<Tokenizer, TextError> {
    in_folder(&[("tokenizer.json", file), ("tokenizer_config.json", settings)], Tokenizer::of)
}

#[test]
fn a_folder_and_its_gguf_give_the_ids_of_transformers() {
    for (name, end_tokens) in [("llama", &[2][..]), ("llama.gguf", &[0, 2])] {
        let tokenizer = Tokenizer::of(&fixture(name)).unwrap();
        assert_eq!(tokenizer.encode(TEXT, true).unwrap(), IDS);
        assert_eq!(
            tokenizer.encode("1234567 a.\n\n### b e\u{301}", true).unwrap(),
            [19, 20, 21, 22, 23, 24, 25, 265, 16, 201, 201, 5, 5, 5, 223, 68, 223, 71, 139, 226]
        );
        assert_eq!(tokenizer.decode(IDS).unwrap(), TEXT.replace("<|im_end|>", ""));
        assert_eq!((tokenizer.vocab_size(), tokenizer.end_tokens()), (320, end_tokens));
    }
}

#[test]
fn a_tiktoken_model_merges_by_rank() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let bytes = (0..=255).map(|byte| vec![byte]);
    let tokens = bytes.chain(["bc", "ab", "bcd", "xyz", "中"].map(Vec::from));
    let lines = tokens.enumerate().map(|(rank, token)| format!("{} {rank}\r\n", BASE64_STANDARD.encode(token)));
    let file: String = lines.collect();
    let load = |class: &str| {
        let added =
            json!({"261": {"content": "[EOS]", "special": true}, "270": {"content": "<|im_end|>", "special": true}});
        let settings = json!({"tokenizer_class": class, "added_tokens_decoder": added, "eos_token": "[EOS]"});
        in_folder(&[("tokenizer_config.json", settings)], |metadata| {
            let laminar_formats::Metadata::Folder { path, .. } = metadata else { unreachable!() };
            std::fs::write(path.join("tiktoken.model"), &file).unwrap();
            Tokenizer::of(metadata)
        })
    };
    let tokenizer = load("TikTokenTokenizer").unwrap();
    // `bc` is joined before `ab`. No merge makes `xyz` or `中`, so they are found only as whole words.
    let text = "abcd\nxyz中 xyz<|im_end|>";
    let ids = tokenizer.encode(text, true).unwrap();
    assert_eq!(ids, [97, 258, 10, 259, 260, 32, 120, 121, 122, 270]);
    assert_eq!(tokenizer.decode(&ids[..9]).unwrap(), "abcd\nxyz中 xyz");
    assert_eq!((tokenizer.end_tokens(), tokenizer.vocab_size()), (&[261][..], 271));
    assert_refused(load("OtherTokenizer"), "OtherTokenizer");
}

#[test]
fn saved_truncation_and_padding_are_ignored() {
    let mut file = byte_level();
    file["truncation"] = json!({"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0});
    file["padding"] =
        json!({"strategy": {"Fixed": 64}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "!"});
    assert_eq!(load(file, json!({})).unwrap().encode(TEXT, true).unwrap(), IDS);
}

#[test]
fn a_raw_prompt_gets_one_bos_if_either_file_asks_for_it() {
    for settings in [json!({"add_bos_token": false}), json!({"add_bos_token": true, "bos_token": "<s>"})] {
        let tokenizer = load(sentence_piece(), settings).unwrap();
        assert_eq!([tokenizer.encode("a", true).unwrap(), tokenizer.encode("<s>a", true).unwrap()], [[1, 5]; 2]);
    }
    let tokenizer = load(byte_level(), json!({"add_bos_token": true, "bos_token": "<|endoftext|>"})).unwrap();
    assert_eq!(tokenizer.encode("!", true).unwrap(), [0, 3]);
    assert_eq!(tokenizer.encode("<|endoftext|>!", true).unwrap(), [0, 3]);
    assert_eq!(tokenizer.offsets("é the").unwrap(), [0, 0, 0, 1]);
}

#[test]
fn a_class_drops_no_step_of_the_file() {
    // Digits are split off first, as in SmolLM2, so the two line ends before one stay together.
    let mut file = byte_level();
    let digits = json!({"type": "Digits", "individual_digits": true});
    file["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": [digits, file["pre_tokenizer"]]});
    file["normalizer"] = json!({"type": "Lowercase"});
    file["model"]["vocab"]["ĊĊ"] = 320.into();
    file["model"]["merges"].as_array_mut().unwrap().push(json!(["Ċ", "Ċ"]));
    for class in ["GPT2Tokenizer", "Qwen2TokenizerFast", "Qwen3_5Tokenizer"] {
        let tokenizer = load(file.clone(), json!({"tokenizer_class": class})).unwrap();
        assert_eq!(tokenizer.encode("THE\n\n1", true).unwrap(), [260, 320, 19], "{class}");
    }
    let mut file = sentence_piece();
    file["normalizer"]["normalizers"].as_array_mut().unwrap().push(json!({"type": "Lowercase"}));
    for class in ["LlamaTokenizer", "GemmaTokenizer"] {
        assert_eq!(load(file.clone(), json!({"tokenizer_class": class})).unwrap().encode("A", false).unwrap(), [5]);
    }
}

#[test]
fn a_ggufs_bos_follows_its_key_or_else_its_rule() {
    for (rule, key, ids) in [
        ("gpt-2", None, &[3][..]),
        ("gpt-2", Some(true), &[0, 3]),
        ("llama-bpe", None, &[0, 3]),
        ("llama-bpe", Some(false), &[3]),
    ] {
        let metadata = gguf_with(json!({"tokenizer.ggml.pre": rule, "tokenizer.ggml.add_bos_token": key}));
        let tokenizer = Tokenizer::of(&metadata).unwrap();
        assert_eq!(tokenizer.encode("!", true).unwrap(), ids);
        assert_eq!(tokenizer.encode("!", false).unwrap(), [3]);
    }
}

#[test]
fn a_class_applies_the_settings_for_spaces_and_accents() {
    let ids = |settings| load(sentence_piece(), settings).unwrap().encode("a</s>a", false).unwrap();
    assert_eq!(ids(json!({})), [5, 2, 5]);
    assert_eq!(ids(json!({"tokenizer_class": "LlamaTokenizerFast"})), [5, 2, 4]);
    assert_eq!(ids(json!({"tokenizer_class": "LlamaTokenizer", "legacy": true})), [5, 2, 5]);
    assert_eq!(ids(json!({"tokenizer_class": "LlamaTokenizer", "add_prefix_space": false})), [4, 2, 4]);

    // Qwen's class composes accents, and qwen2 models get it whatever they declare.
    for (name, text) in [("llama", "e\u{301}"), ("qwen2", "\u{e9}")] {
        let tokenizer = Tokenizer::of(&fixture(name)).unwrap();
        assert_eq!(tokenizer.decode(&tokenizer.encode("e\u{301}", true).unwrap()).unwrap(), text);
    }
}

#[test]
fn tokens_that_only_the_config_lists_are_added() {
    let listed = json!({"added_tokens_decoder": {"320": {"content": "<é>", "special": false}}});
    let tokenizer = load(byte_level(), listed).unwrap();
    assert_eq!(tokenizer.encode("!<é>", true).unwrap(), [3, 320]);
    assert_eq!((tokenizer.vocab_size(), tokenizer.decode(&[320]).unwrap().as_str()), (321, "<é>"));
}

#[test]
fn end_tokens_are_the_union_of_every_file() {
    let files = [
        ("tokenizer.json", byte_level()),
        ("tokenizer_config.json", json!({"eos_token": {"content": "<|im_end|>"}})),
        ("generation_config.json", json!({"eos_token_id": [9, 0]})),
        ("config.json", json!({"eos_token_id": 9, "text_config": {"eos_token_id": 5}})),
    ];
    assert_eq!(in_folder(&files, Tokenizer::of).unwrap().end_tokens(), [0, 2, 5, 9]);
}

fn small_gguf(tokens: &[&str], types: &[u8]) -> Tokenizer {
    Tokenizer::of(&gguf_with(json!({
        "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": types, "tokenizer.ggml.merges": [],
        "tokenizer.ggml.eos_token_id": 0, "tokenizer.ggml.eot_token_id": 1,
    })))
    .unwrap()
}

#[test]
fn a_ggufs_end_tokens_are_its_keys_and_known_control_tokens() {
    assert_eq!(small_gguf(&["a", "b", "</s>", "<|end|>"], &[1, 1, 1, 3]).end_tokens(), [0, 1, 3]);
    assert_eq!(
        small_gguf(&["a", "b", "<|end|>", "<|call|>", "<|return|>"], &[1, 1, 3, 3, 3]).end_tokens(),
        [0, 1, 3, 4]
    );
}

#[test]
fn a_ggufs_infill_tokens_are_control_tokens_and_some_end_an_answer() {
    let tokenizer =
        small_gguf(&["a", "b", "<|fim_prefix|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>"], &[1, 1, 4, 4, 1, 3]);
    assert_eq!(tokenizer.end_tokens(), [0, 1, 3, 4, 5]);
    assert_eq!(tokenizer.encode("<|fim_prefix|><|repo_name|>", true).unwrap(), [2, 4]);
    assert_eq!(tokenizer.decode(&[2]).unwrap(), "");
    assert!(
        Tokenizer::of(&gguf_with(json!({"tokenizer.ggml.fim_sep_token_id": 9}))).unwrap().end_tokens().contains(&9)
    );
}

#[test]
fn harmonys_end_of_message_ends_no_answer_even_if_a_key_names_it() {
    assert_eq!(small_gguf(&["<|return|>", "<|end|>", "<|call|>"], &[3, 3, 3]).end_tokens(), [0, 2]);
}

#[test]
fn a_user_defined_end_of_turn_ends_an_answer_but_an_html_tag_does_not() {
    let tokenizer = small_gguf(&["a", "b", "</s>", "<end_of_turn>"], &[1, 1, 4, 4]);
    assert_eq!(tokenizer.end_tokens(), [0, 1, 3]);
    assert_eq!(tokenizer.decode(&[2, 3]).unwrap(), "</s>");
}

#[test]
fn a_ggufs_token_types_decide_what_is_printed() {
    let tokenizer = small_gguf(&["a", "<control>", "<think>", "[PAD3]"], &[1, 3, 4, 5]);
    assert_eq!(tokenizer.encode("a<control><think>", true).unwrap(), [0, 1, 2]);
    assert_eq!(tokenizer.decode(&[0, 1, 2, 3]).unwrap(), "a<think>");
}

#[test]
fn a_character_without_tokens_is_named_and_not_dropped() {
    assert_refused(small_gguf(&["a", "b"], &[1, 1]).encode("a\u{4}b", true), r"'\u{4}'");
}

#[test]
fn unknown_or_damaged_gguf_vocabularies_are_refused() {
    for (key, value, words) in [
        ("pre", json!("novel"), "`novel` is not supported"),
        ("pre", Value::Null, "no `tokenizer.ggml.pre`"),
        ("model", json!("rwkv"), "`rwkv` is not supported"),
        ("tokens", json!(vec!["a"; 320]), "twice"),
        ("token_type", json!([1]), "tokenizer.ggml.token_type"),
        ("merges", json!(["th"]), "tokenizer.ggml.merges"),
        ("merges", json!(["<|endoftext|> <|endoftext|>"]), "not in the vocabulary"),
        ("eos_token_id", json!(320), "tokenizer.ggml.eos_token_id"),
    ] {
        assert_refused(Tokenizer::of(&gguf_with(json!({format!("tokenizer.ggml.{key}"): value}))), words);
    }
}

#[test]
fn unknown_or_damaged_folder_tokenizers_are_refused() {
    assert_refused(load(byte_level(), json!({"split_special_tokens": true})), "split_special_tokens");
    assert_refused(in_folder(&[], Tokenizer::of), "has no tokenizer.json");
    assert_refused(load(json!("{\"model\": {"), json!({})), "tokenizer.json is malformed");
    for (pointer, value, words) in [
        ("/model/type", json!("WordLevel"), "`WordLevel` is not supported"),
        ("/decoder", json!({"type": "CTC"}), "CTC"),
        ("/post_processor/type", json!("OtherProcessing"), "`OtherProcessing` is not supported"),
        ("/post_processor/single", json!([]), "post-processor"),
        ("/added_tokens/0", json!({"id": 400, "content": "<new>"}), "`<new>` has the id 400"),
    ] {
        let mut file = byte_level();
        *file.pointer_mut(pointer).unwrap() = value;
        assert_refused(load(file, json!({})), words);
    }
}
