//! Loads a model, asks it a question and streams the answer.

use std::io::{Write, stdout};

use laminar::{Message, Model, Options, Request};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut model = Model::load("HuggingFaceTB/SmolLM2-135M-Instruct", &Options::default())?;
    let request = Request::chat([Message::user("Why is the sky blue?")]).limit(100);
    for piece in model.generate(&request)? {
        print!("{}", piece?);
        stdout().flush()?;
    }
    println!();
    Ok(())
}
