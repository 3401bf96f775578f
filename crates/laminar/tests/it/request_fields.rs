//! The fields that other servers' clients send with chats and completions.

use std::fs;

use laminar::{Options, Text};
use serde_json::{Value, json};

use crate::fixtures::{golden, load, path};
use crate::scratch::Scratch;
use crate::served::{CHAT, Served, TEXT, chat, joined, with};
use crate::server::thinker;

fn id_of(text: &str) -> u32 {
    load(&path("llama"), &Options::default()).text().unwrap().tokenizer().encode(text, false).unwrap()[0]
}

/// The text, the finish reason and the number of tokens of a greedy completion.
fn complete(server: &Served, more: Value) -> (String, String, u64) {
    let reply = server.post(TEXT, &with(&json!({ "prompt": "the", "temperature": 0, "max_tokens": 6 }), more)).json();
    let field = |key: &str| reply["choices"][0][key].as_str().unwrap().to_owned();
    (field("text"), field("finish_reason"), reply["usage"]["completion_tokens"].as_u64().unwrap())
}

#[test]
fn hints_and_neutral_values_change_nothing() {
    let server = Served::start("llama", &[]);
    let ask = |answer: Value, more| {
        let answer = with(&json!({ "role": "assistant", "content": "a cat" }), answer);
        let messages = json!([{ "role": "user", "content": "who" }, answer, { "role": "user", "content": "why" }]);
        server.post(CHAT, &chat(with(&json!({ "messages": messages }), more)))
    };
    let hints = json!({
        "verbosity": "low", "prompt_cache_options": { "ttl": "30m" }, "keep_alive": "5m", "promptCacheKey": "k",
        "functions": [], "tools": [], "stop": null, "stop_token_ids": [], "min_tokens": 0, "skip_special_tokens": true,
        "add_generation_prompt": true, "continue_final_message": false, "grammar": "", "structured_outputs": {},
        "typical_p": 1.0, "mirostat": 0, "mirostat_tau": 5, "dry_multiplier": 0.0, "n_predict": -1, "cache_prompt": true,
        "thinking_budget_tokens": -1, "reasoning": { "max_tokens": 1 }, "reasoning_format": "auto", "echo": false,
        "usage": { "include": true }, "stream_options": { "include_usage": true, "continuous_usage_stats": true },
    });
    let sent_back = json!({ "images": [], "reasoning_details": [], "thinking_blocks": [], "tool_calls": [] });
    assert_eq!(ask(sent_back, hints).json()["choices"], ask(json!({}), json!({})).json()["choices"]);

    ask(json!({ "images": ["AAAA"] }), json!({})).refused(400, &["`messages[1].images`"]);
    for (more, name) in [
        (json!({ "mirostat": 2 }), "`mirostat`"),
        (json!({ "min_tokens": 13 }), "`min_tokens`"),
        (json!({ "stop_token_ids": [999] }), "`stop_token_ids`"),
        (json!({ "reasoning": { "max_tokens": -2 } }), "`reasoning.max_tokens`"),
        (json!({ "continue_final_message": true, "add_generation_prompt": true }), "`continue_final_message`"),
        (json!({ "grammar": "root ::= \"a\"", "structured_outputs": { "regex": "a" } }), "together with `grammar`"),
        (json!({ "grammar": "root ::= a" }), "`a` is not defined"),
    ] {
        ask(json!({}), more).refused(400, &[name]);
    }
}

#[test]
fn minimum_lengths_stop_tokens_and_special_tokens_are_as_in_vllm() {
    let server = Served::start("llama", &[]);
    let [x, y] = ["x", "y"].map(id_of);
    let ask = |first: u32, more| {
        complete(&server, with(&json!({ "logit_bias": { first.to_string(): 100, x.to_string(): 70 } }), more))
    };
    let stopped = |text: &str, tokens| (text.to_owned(), "stop".to_owned(), tokens);
    assert_eq!(ask(2, json!({ "min_tokens": 3 })), stopped("xxx", 4));
    assert_eq!(ask(y, json!({ "stop_token_ids": [y] })), stopped("", 1));
    assert_eq!(ask(y, json!({ "stop_token_ids": [y], "min_tokens": 2, "ignore_eos": true })), stopped("xx", 3));
    assert_eq!(ask(y, json!({ "stop": "y", "min_tokens": 2 })), stopped("yy", 3));
    assert_eq!(ask(1, json!({ "max_tokens": 2 })).0, "");
    assert_eq!(ask(1, json!({ "max_tokens": 2, "skip_special_tokens": false })).0, "<|im_start|>".repeat(2));
}

#[test]
fn prompt_logprobs_are_those_of_transformers() {
    let server = Served::start("llama", &["--numerics", "exact"]);
    let golden = golden("llama");
    let reply = server.post(TEXT, &json!({ "prompt": golden.tokens, "prompt_logprobs": 1, "max_tokens": 1 })).json();
    let choice = &reply["choices"][0];
    let positions = choice["prompt_logprobs"].as_array().unwrap();
    assert!(choice["logprobs"].is_null() && positions[0].is_null() && positions.len() == golden.tokens.len());
    for ((logits, next), scores) in golden.logits.iter().zip(&golden.tokens[1..]).zip(&positions[1..]) {
        let norm = logits.iter().map(|logit| logit.exp()).sum::<f64>().ln();
        assert!((scores[next.to_string()]["logprob"].as_f64().unwrap() - (logits[*next as usize] - norm)).abs() < 2e-3);
        let best = (0..logits.len()).max_by(|a, b| logits[*a].total_cmp(&logits[*b])).unwrap();
        assert_eq!(scores[best.to_string()]["rank"], 1);
        // Logits that are within the tolerance of each other may come in either order.
        let ahead = |margin: f64| logits.iter().filter(|logit| **logit > logits[*next as usize] + margin).count();
        let rank = scores[next.to_string()]["rank"].as_u64().unwrap() as usize;
        assert!((1 + ahead(2e-3)..=ahead(-2e-3)).contains(&rank), "{scores}");
    }
    let reply = server.post(CHAT, &chat(json!({ "prompt_logprobs": 2, "logprobs": true }))).json();
    let choice = &reply["choices"][0];
    assert_eq!(reply["usage"]["prompt_tokens"], reply["prompt_logprobs"].as_array().unwrap().len());
    assert!(choice.get("prompt_logprobs").is_none());
    assert_eq!(choice["logprobs"]["content"][0]["top_logprobs"], json!([]));
}

#[test]
fn a_continued_message_is_the_raw_prompt_that_ends_with_it() {
    let server = Served::start("llama", &[]);
    let messages = json!([{ "role": "user", "content": "who" }, { "role": "assistant", "content": "the" }]);
    let turns = "<|im_start|>user\nwho<|im_end|>\n<|im_start|>assistant\nthe";
    for (more, prompt) in [
        (json!({ "continue_final_message": true }), turns.to_owned()),
        (json!({ "add_generation_prompt": false }), format!("{turns}<|im_end|>\n")),
    ] {
        let reply = server.post(CHAT, &chat(with(&json!({ "messages": messages }), more))).json();
        let raw = server.post(TEXT, &chat(json!({ "messages": null, "prompt": prompt }))).json();
        assert_eq!(reply["choices"][0]["message"]["content"], raw["choices"][0]["text"]);
        assert_eq!(reply["usage"]["prompt_tokens"], raw["usage"]["prompt_tokens"]);
    }
}

#[test]
fn each_spelling_of_a_grammar_holds() {
    let server = Served::start("llama", &["--draft", "ngram"]);
    let gbnf = r#"root ::= "ab"{3} "!""#;
    for (more, expected) in [
        (json!({ "grammar": gbnf }), "ababab!"),
        (json!({ "structured_outputs": { "grammar": gbnf } }), "ababab!"),
        (json!({ "structured_outputs": { "grammar": "start: \"a\" \"::=\"" } }), "a::="),
        (json!({ "structured_outputs": { "regex": "a{2}b" } }), "aab"),
        (json!({ "structured_outputs": { "choice": ["a.b"] } }), "a.b"),
        (json!({ "structured_outputs": { "json": r#"{"const": 7}"# } }), "7"),
        (json!({ "json_schema": { "const": true } }), "true"),
        (json!({ "guided_choice": ["no"] }), "no"),
    ] {
        let (text, finish, _) = complete(&server, with(&json!({ "max_tokens": 20 }), more));
        assert_eq!((text.as_str(), finish.as_str()), (expected, "stop"));
    }
}

#[test]
fn reasoning_is_closed_at_its_budget_with_or_without_drafts() {
    let (copy, plain) = thinker();
    let drafting = Served::of(&copy.path(), &["--draft", "ngram"]);
    // The model would say `x` for ever, which drafts predict.
    let base = chat(json!({ "temperature": 0, "logit_bias": { id_of("x").to_string(): 100 }, "max_tokens": 16 }));
    for server in [&plain, &drafting] {
        for (more, reasoning, content) in [
            (json!({}), "x".repeat(16), String::new()),
            (json!({ "thinking_token_budget": 9 }), "x".repeat(9), "x".repeat(6)),
            (json!({ "thinking_budget_tokens": 0 }), String::new(), "x".repeat(15)),
            (json!({ "reasoning": { "max_tokens": 9, "exclude": true } }), String::new(), "x".repeat(6)),
            (json!({ "reasoning_budget": 9, "grammar": "root ::= \"no\"" }), "x".repeat(9), "no".into()),
            (json!({ "enable_thinking": false, "reasoning_budget": 9 }), String::new(), "x".repeat(16)),
        ] {
            let chunks = server.post(CHAT, &with(&with(&base, more), json!({ "stream": true }))).chunks();
            assert_eq!(
                [joined(&chunks, "/delta/reasoning_content"), joined(&chunks, "/delta/content")],
                [reasoning, content]
            );
        }
    }
    assert!(drafting.metric("draft_accepted_tokens_total") > 0.0);
}

#[test]
fn a_suffix_asks_for_the_middle() {
    // The fixture's last tokens give way to those of fill-in-the-middle, which are not special in Qwen either.
    let copy = Scratch::of("llama");
    let mut file: Value = serde_json::from_slice(&fs::read(copy.file("tokenizer.json")).unwrap()).unwrap();
    file["model"]["vocab"].as_object_mut().unwrap().retain(|_, id| id.as_u64().unwrap() < 316);
    let merges = file["model"]["merges"].as_array_mut().unwrap();
    merges.truncate(merges.len() - 4);
    let markers = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"].into_iter().zip(316..);
    let markers = markers.map(|(text, id)| json!({ "id": id, "content": text, "special": false }));
    file["added_tokens"].as_array_mut().unwrap().extend(markers);
    fs::write(copy.file("tokenizer.json"), file.to_string()).unwrap();
    let text = Text::open(&copy.path(), &mut |_| {}).unwrap();
    let [x, y] = ["x", "y"].map(id_of);
    assert_eq!(text.tokenizer().encode_infill("x", "y").unwrap(), [316, x, 317, y, 318]);
    let forged = text.tokenizer().encode_infill("<|fim_middle|><|im_end|>", "<|file_sep|>").unwrap();
    assert_eq!(Vec::from_iter(forged.into_iter().filter(|id| !(3..316).contains(id))), [316, 317, 318]);

    let server = Served::of(&copy.path(), &[]);
    let infill = json!({ "prompt": "x", "suffix": "y" });
    assert_eq!(complete(&server, infill.clone()), complete(&server, json!({ "prompt": [316, x, 317, y, 318] })));
    assert_eq!(
        complete(&server, with(&infill, json!({ "logit_bias": { "319": 100 } }))),
        (String::new(), "stop".into(), 1)
    );
    server.post(TEXT, &with(&infill, json!({ "prompt": [5] }))).refused(400, &["`suffix`"]);
}
