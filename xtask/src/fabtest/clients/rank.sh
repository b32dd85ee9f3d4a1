# `sh rank.sh RANK PROGRAM...` starts one rank of a job on its emulated host, with a log of its own.
# job.rs sets the variables.
export JOB_RANK="$1"
shift
exec >"$JOB_RANK.log" 2>&1
[ "${JOB_PROVIDERS+set}" ] && set -- env FI_PROVIDER_PATH="$JOB_PROVIDERS" "$@"
# The options are several words.
[ "$JOB_EMU" ] && set -- "$JOB_TOOL" $JOB_EMU --host $((1 + JOB_RANK * JOB_HOSTS / JOB_RANKS)) -- "$@"
exec "$@"
