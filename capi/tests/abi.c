/* What programs built against libtagwire.so.0 rely on. It compiles only while all of that holds, so
 * lines are added here and never changed. The offsets are those of a 64-bit host. */
#include "check.h"

#define JOINED(a, b) a##b
#define NAMED(line) JOINED(holds_, line)
#define HOLDS(condition) typedef char NAMED(__LINE__)[(condition) ? 1 : -1]
#define AT(type, field, offset) (offsetof(tagwire_##type, field) == (offset))

HOLDS(TAGWIRE_THREADS == 256 && TAGWIRE_IGNORE_ENVIRONMENT == 512 && TAGWIRE_SYNCHRONOUS == 2);
HOLDS(TAGWIRE_AWAITED == 4 && TAGWIRE_IOVEC == 1 && TAGWIRE_ANY_SOURCE == 4294967295);
HOLDS(TAGWIRE_OK == 0 && TAGWIRE_PENDING == 1 && TAGWIRE_ERR_ARGUMENT == -1);
HOLDS(TAGWIRE_ERR_UNSUPPORTED == -2 && TAGWIRE_ERR_STALE == -3 && TAGWIRE_ERR_IN_CALLBACK == -4);
HOLDS(TAGWIRE_ERR_SETTING == -5 && TAGWIRE_ERR_LAUNCHER == -6 && TAGWIRE_ERR_OPEN == -7);
HOLDS(TAGWIRE_ERR_ADDRESS == -8 && TAGWIRE_ERR_UNREACHABLE == -9 && TAGWIRE_ERR_NO_SUCH_PEER == -10);
HOLDS(TAGWIRE_ERR_PEER_LOST == -11 && TAGWIRE_ERR_TRUNCATED == -12 && TAGWIRE_ERR_CANCELLED == -13);
HOLDS(TAGWIRE_ERR_CALLBACK_FAILED == -14 && TAGWIRE_ERR_SENDER_FAILED == -15);
HOLDS(TAGWIRE_ERR_MULTICAST == -16 && TAGWIRE_ERR_ALLOC == -17 && TAGWIRE_ERR_CLOSED == -18);
HOLDS(TAGWIRE_ERR_INTERNAL == -19 && TAGWIRE_DONE == 0 && TAGWIRE_TRUNCATED == 1);
HOLDS(TAGWIRE_CANCELLED == 2 && TAGWIRE_PEER_LOST == 3 && TAGWIRE_DECLINED == 4);
HOLDS(TAGWIRE_CALLBACK_FAILED == 5 && TAGWIRE_SENDER_FAILED == 6 && TAGWIRE_SLEEP_NEVER == 0);
HOLDS(TAGWIRE_SLEEP_BRIEFLY == 1 && TAGWIRE_SLEEP_SOUNDLY == 2);

HOLDS(AT(setting, name, 0) && AT(setting, value, 8) && sizeof(tagwire_setting) == 16);

HOLDS(AT(options, size, 0) && AT(options, flags, 8) && AT(options, settings, 16));
HOLDS(AT(options, setting_count, 24) && sizeof(tagwire_options) >= 32);

HOLDS(AT(completion, token, 0) && AT(completion, bits, 8) && AT(completion, len, 16));
HOLDS(AT(completion, peer, 24) && AT(completion, word, 28) && AT(completion, outcome, 32));
HOLDS(sizeof(tagwire_completion) == 40);

HOLDS(AT(send_args, size, 0) && AT(send_args, data, 8) && AT(send_args, len, 16));
HOLDS(AT(send_args, bits, 24) && AT(send_args, peer, 32) && AT(send_args, word, 36));
HOLDS(AT(send_args, token, 40) && AT(send_args, flags, 48) && AT(send_args, pack, 56));
HOLDS(AT(send_args, callback, 64) && sizeof(tagwire_send_args) >= 72);

HOLDS(AT(recv_args, size, 0) && AT(recv_args, data, 8) && AT(recv_args, capacity, 16));
HOLDS(AT(recv_args, bits, 24) && AT(recv_args, ignore, 32) && AT(recv_args, source, 40));
HOLDS(AT(recv_args, flags, 44) && AT(recv_args, token, 48) && AT(recv_args, unpack, 56));
HOLDS(AT(recv_args, callback, 64) && AT(recv_args, claim, 72) && sizeof(tagwire_recv_args) >= 80);

HOLDS(AT(found, bits, 0) && AT(found, len, 8) && AT(found, peer, 16) && AT(found, word, 20));
HOLDS(sizeof(tagwire_found) == 24);

HOLDS(AT(waiter, opaque, 0) && sizeof(tagwire_waiter) == 48);

HOLDS(AT(stats, size, 0) && AT(stats, sent, 8) && AT(stats, sent_bytes, 16) && AT(stats, received, 24));
HOLDS(AT(stats, received_bytes, 32) && AT(stats, received_by_rendezvous, 40));
HOLDS(AT(stats, unexpected_peak, 48) && AT(stats, resends, 56) && AT(stats, connections, 64));
HOLDS(AT(stats, pinned_bytes, 72) && AT(stats, adapter_retries, 80) && sizeof(tagwire_stats) >= 88);

HOLDS(AT(group_stats, size, 0) && AT(group_stats, sent, 8) && AT(group_stats, received, 16));
HOLDS(AT(group_stats, missed, 24) && AT(group_stats, overflowed, 32) && AT(group_stats, strangers, 40));
HOLDS(sizeof(tagwire_group_stats) >= 48);
