//! `shardgate check`.

use std::path::PathBuf;

use clap::Args;

use super::print;
use crate::check::{Grade, check};
use crate::config::Config;
use crate::error::{Error, Result};

#[derive(Debug, Args)]
pub struct Check {
    /// The config file to test
    #[arg(long, env = "SHARDGATE_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// Print only the IAM policy
    #[arg(long)]
    policy: bool,
}

impl Check {
    pub async fn run(self) -> Result<()> {
        let report = check(&Config::load(&self.config)?).await;
        for (grade, text) in &report.findings {
            match (self.policy, grade) {
                (false, _) => print(&format!("{:9}{text}\n", grade.to_string())),
                (true, Grade::Problem) => eprintln!("{grade}  {text}"),
                (true, _) => {}
            }
        }
        let heading = if self.policy { "" } else { "\nThe least IAM policy for this config:\n" };
        report.policy.inspect(|policy| print(&format!("{heading}{policy:#}\n")));
        match report.findings.iter().filter(|(grade, _)| *grade == Grade::Problem).count() {
            0 => Ok(()),
            1 => Err(Error::Failed("1 problem was found".into())),
            count => Err(Error::Failed(format!("{count} problems were found"))),
        }
    }
}
