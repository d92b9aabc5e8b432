# shellcheck shell=sh
# Leads a process group. Its input closes when the parent ends, however that happens.
# $1 is a variable that every process of the tree inherits, as NAME=VALUE, and $2 a folder to remove. Both may be empty.
trap '' TERM INT HUP

# Signals the processes of the tree that have left the group. Only Linux can list them.
signal_strays() {
    [ -n "$mark" ] || return
    # shellcheck disable=SC2013 # these paths have no spaces
    for file in $(grep -lszxF -e "$mark" /proc/[0-9]*/environ); do
        pid=${file%/environ}
        read -r stat <"$pid/stat" || continue
        # shellcheck disable=SC2086 # one word for each field
        set -- "$1" ${stat##*) }
        [ "$4" = $$ ] || kill -s "$1" "${pid#/proc/}"
    done
}

mark=$1 folder=$2
while read -r _; do
    kill -s TERM 0
    signal_strays TERM
done
signal_strays KILL
[ -z "$folder" ] || rm -rf -- "$folder"
kill -s KILL 0
