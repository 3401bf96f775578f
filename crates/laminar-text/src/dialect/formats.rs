//! The formats in which models write tool calls.

use super::{Arguments, CallFormat, keywords, xml};

pub(crate) const HERMES: CallFormat = CallFormat {
    name: "Hermes",
    open: "<tool_call>\n",
    heads: &[
        (r#"{~"name"~: "@"~, "arguments"~: "#, Arguments::Json),
        (r#"{~"name"~: "@"~, "parameters"~: "#, Arguments::Json),
        (r#"{~"arguments"~: "#, Arguments::JsonThenName),
        (r#"{~'name'~: '@'~, 'arguments'~: "#, Arguments::Json),
        (r#"{~"name"~: "@"~⟨, "arguments"~: null~⟩⟨, "arguments"~: ""~⟩}"#, Arguments::Absent),
    ],
    tails: &["~}", r##"~, "id"~: "#"~}"##],
    between: Some("\n</tool_call>\n<tool_call>\n"),
    close: "\n</tool_call>",
    misspelt: None,
    only_before_content: false,
    cue: None,
    id: None,
};

const DEEPSEEK: CallFormat = CallFormat {
    name: "DeepSeek-V3.1",
    open: "<｜tool▁calls▁begin｜>~<｜tool▁call▁begin｜>",
    heads: &[("@<｜tool▁sep｜>~", Arguments::Json)],
    tails: &[""],
    between: Some("~<｜tool▁call▁end｜>~<｜tool▁call▁begin｜>"),
    close: "~<｜tool▁call▁end｜>~<｜tool▁calls▁end｜>",
    ..HERMES
};

const DSML: CallFormat = CallFormat {
    name: "DSML",
    open: "<｜DSML｜function_calls>\n",
    heads: &[("<｜DSML｜invoke name=\"@\">\n", Arguments::Xml(&xml::DSML))],
    tails: &["~</｜DSML｜invoke>\n"],
    between: Some(""),
    close: "</｜DSML｜function_calls>",
    ..HERMES
};

const LFM2: CallFormat = CallFormat {
    name: "LFM2",
    open: "<|tool_call_start|>~[~",
    heads: &[("@(", Arguments::Keywords(&keywords::PYTHON))],
    tails: &[""],
    between: Some("~, "),
    close: "~]~<|tool_call_end|>",
    cue: Some("List of tools: "),
    ..HERMES
};

pub(crate) static FORMATS: [CallFormat; 19] = [
    HERMES,
    CallFormat {
        name: "Qwen XML",
        misspelt: Some(""),
        heads: &[("<function=@>\n", Arguments::Xml(&xml::QWEN))],
        tails: &["~</function>"],
        ..HERMES
    },
    CallFormat {
        name: "Granite 3",
        open: "<|tool_call|>~[~",
        misspelt: Some("<tool_call>~[~"),
        between: Some("~, "),
        close: "~]",
        ..HERMES
    },
    CallFormat {
        name: "Phi-4",
        open: "<|tool_call|>~[~",
        between: Some("~, "),
        close: "~]~<|/tool_call|>",
        cue: Some("<|/tool|>"),
        ..HERMES
    },
    CallFormat { name: "Nemotron", open: "<TOOLCALL>~[~", between: Some("~, "), close: "~]~</TOOLCALL>", ..HERMES },
    CallFormat { name: "Mistral list", open: "[TOOL_CALLS]⟨ ⟩[~", between: Some("~, "), close: "~]", ..HERMES },
    CallFormat {
        name: "Mistral",
        open: "[TOOL_CALLS]~",
        heads: &[("@⟨[CALL_ID]#⟩[ARGS]~", Arguments::Json)],
        tails: &[""],
        between: Some("~[TOOL_CALLS]~"),
        close: "",
        ..HERMES
    },
    DEEPSEEK,
    CallFormat {
        name: "DeepSeek-V3",
        heads: &[("function<｜tool▁sep｜>@\n```json\n", Arguments::Json)],
        tails: &["\n```"],
        between: Some("~<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>"),
        ..DEEPSEEK
    },
    DSML,
    CallFormat { name: "DSML of V4", open: "<｜DSML｜tool_calls>\n", close: "</｜DSML｜tool_calls>", ..DSML },
    CallFormat {
        name: "harmony",
        open: "",
        heads: &[
            ("<|channel|>commentary to=functions.@ ⟨<|constrain|>⟩json<|message|>~", Arguments::Json),
            // The recipient may come before the channel or after it, and the model may write either twice.
            (
                "⟨<|channel|>#~⟩⟨<|constrain|>#~⟩to=functions.@~⟨<|channel|>#~⟩⟨to=#~⟩⟨<|constrain|>⟩~⟨#⟩~<|message|>~",
                Arguments::Json,
            ),
        ],
        tails: &[""],
        between: None,
        close: "",
        ..HERMES
    },
    CallFormat {
        name: "GLM",
        open: "<tool_call>",
        heads: &[("@⟨\n⟩", Arguments::Xml(&xml::GLM))],
        tails: &[""],
        between: Some("~</tool_call>⟨\n⟩<tool_call>"),
        close: "~</tool_call>",
        ..HERMES
    },
    CallFormat {
        name: "MiniMax-M2",
        open: "<minimax:tool_call>\n",
        heads: &[("<invoke name=\"@\">\n", Arguments::Xml(&xml::MINIMAX))],
        tails: &["~</invoke>\n"],
        between: Some(""),
        close: "</minimax:tool_call>",
        ..HERMES
    },
    CallFormat {
        name: "Kimi K2",
        open: "<|tool_calls_section_begin|>~<|tool_call_begin|>",
        heads: &[
            ("~functions.@:$~<|tool_call_argument_begin|>~", Arguments::Json),
            ("~@:$~<|tool_call_argument_begin|>~", Arguments::Json),
        ],
        tails: &[""],
        between: Some("~<|tool_call_end|>~<|tool_call_begin|>"),
        close: "~<|tool_call_end|>~<|tool_calls_section_end|>",
        id: Some("functions.@:$"),
        ..HERMES
    },
    CallFormat {
        name: "Gemma 4",
        open: "<|tool_call>~",
        heads: &[("call:@{", Arguments::Keywords(&keywords::GEMMA))],
        tails: &[""],
        between: Some("~<tool_call|>~<|tool_call>~"),
        close: "~<tool_call|>",
        ..HERMES
    },
    LFM2,
    CallFormat {
        name: "OLMo 3",
        open: "<function_calls>~",
        between: Some("\n"),
        close: "~</function_calls>",
        cue: Some("<function_calls>"),
        ..LFM2
    },
    CallFormat {
        name: "Llama 3",
        open: "⟨<|python_tag|>⟩",
        heads: &[
            (r#"{~"name"~: "@"~, "parameters"~: "#, Arguments::Json),
            (r#"~⟨;⟩~{~⟨"type"~: "function"~, ⟩"name"~: "@"~, "parameters"~: "#, Arguments::Json),
            (r#"~⟨;⟩~{~⟨"type"~: "function"~, ⟩"name"~: "@"~, "arguments"~: "#, Arguments::Json),
        ],
        tails: &["~}"],
        between: None,
        close: "",
        only_before_content: true,
        ..HERMES
    },
];
