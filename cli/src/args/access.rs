//! The flags of the commands for users, tokens and the audit trail.

use clap::{Args, Subcommand};
use tickwheel_common::{
    Name, Span,
    api::{Role, Scope},
};

use super::Format;

#[derive(Args)]
pub struct Rights {
    /// viewer, operator, editor or admin
    #[arg(long)]
    pub role: Role,
    /// The only groups that it may see and act in [default: all, or for a known user those that they have]
    #[arg(long, value_name = "GROUP", value_delimiter = ',')]
    group: Vec<Name>,
}

impl Rights {
    pub fn scope(&self) -> Scope {
        Scope((!self.group.is_empty()).then(|| self.group.iter().cloned().collect()))
    }
}

#[derive(Subcommand)]
pub enum UserCommand {
    /// List the users
    List(Format),
    /// Create a user with a random password, which it prints, or change a user's rights
    Set {
        name: Name,
        #[command(flatten)]
        rights: Rights,
        /// Lift the user's limit to some groups
        #[arg(long, conflicts_with = "group")]
        all_groups: bool,
        /// Read the password from standard input
        #[arg(long)]
        password_stdin: bool,
    },
    /// Delete a user, and end their sessions
    Delete { name: Name },
}

#[derive(Subcommand)]
pub enum TokenCommand {
    /// List the API tokens
    List(Format),
    /// Create an API token, and print it this once
    Create {
        name: Name,
        #[command(flatten)]
        rights: Rights,
        /// How long it is valid, like 90d [default: until it is revoked]
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<Span>,
    },
    /// Revoke an API token
    Revoke { name: Name },
}

#[derive(Args)]
pub struct AuditArgs {
    /// Only what was done to the job, calendar, user, token or worker of this name
    pub name: Option<Name>,
    /// Only what this user did, or "token NAME"
    #[arg(long, value_name = "WHO")]
    pub by: Option<String>,
    /// List about this many [default: 100]
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub format: Format,
}
