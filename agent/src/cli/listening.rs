//! The options by which `init` and `record` find a broker.

use std::path::{Path, PathBuf};

use crate::config::topic::TopicPattern;
use crate::config::{Config, Sources};
use crate::diagnostic::UsageError;
use crate::mqtt::filters;

#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
pub struct Listening {
    /// A filter to subscribe with; it can be given more than once
    #[arg(long, short, value_name = "FILTER", value_parser = TopicPattern::parse)]
    topic: Vec<TopicPattern>,
    #[arg(long, value_name = "NAME")]
    username: Option<String>,
    /// A file with the password
    #[arg(long, value_name = "FILE", requires = "username")]
    password_file: Option<PathBuf>,
    /// An environment variable with the password
    #[arg(long, value_name = "NAME", requires = "username", conflicts_with = "password_file")]
    password_env: Option<String>,
    /// The authority that issued the broker's certificate
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// This client's certificate
    #[arg(long, value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
}

pub fn is_url(source: &str) -> bool {
    source.contains("://")
}

impl Listening {
    /// The `[source]` section that these options amount to.
    pub fn section(&self, url: &str) -> String {
        let path = |path: &Option<PathBuf>| {
            path.as_ref().map(|path| std::path::absolute(path).unwrap_or_else(|_| path.clone()).display().to_string())
        };
        let settings = [
            ("url", Some(url.to_owned())),
            ("username", self.username.clone()),
            ("password_file", path(&self.password_file)),
            ("password_env", self.password_env.clone()),
            ("ca_file", path(&self.ca_file)),
            ("cert_file", path(&self.cert_file)),
            ("key_file", path(&self.key_file)),
        ];
        let lines = settings
            .into_iter()
            .filter_map(|(name, value)| Some(format!("{name} = {}\n", crate::tools::discover::quoted(&value?))));
        format!("[source]\n{}", lines.collect::<String>())
    }

    /// The broker and filters of a URL, or of a configuration's source and inputs.
    pub fn resolve(&self, source: &str) -> Result<(crate::config::broker::Broker, Vec<String>), UsageError> {
        let everything = "[[input]]\ntopic = '#'\n[[rule]]\nname = 'any'\nsilent_for = '1h'\n";
        let sources = if is_url(source) {
            Sources::from_text("the command line", &(self.section(source) + everything))
        } else {
            Sources::load(Path::new(source))?
        };
        let config = Config::read(&sources).map_err(|errors| UsageError::of(&errors, &sources))?;
        let filters = if self.topic.is_empty() {
            filters::of_inputs(&config.inputs)
        } else {
            filters::least(self.topic.iter().map(TopicPattern::filter))
        };
        Ok((config.source.broker, if filters.is_empty() { vec!["#".into()] } else { filters }))
    }
}
