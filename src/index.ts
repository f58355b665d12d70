// The library, and the types for tool files.
import type { OpenOptions } from './agent/open.ts'
import { Chat } from './chat.ts'
import { runWithStderrConsole } from './lib/console-scope.ts'
import { runExitHandlers } from './lib/process/exit.ts'

export type { Undone } from './agent/history/undo.ts'
export type { Mode } from './agent/mode.ts'
export type { OpenOptions } from './agent/open.ts'
export type { Approval, ProposedCall, Question, User } from './agent/options.ts'
export type { Answer, Shape } from './agent/run-turn.ts'
export type * from './api/command.ts'
export type * from './api/context.ts'
export type * from './api/hook.ts'
export type * from './api/host.ts'
export type * from './api/tool.ts'
export type { Chat, ChatSettings, TurnOptions } from './chat.ts'
export type { CommandResult, CommandSummary } from './cli/embedded-commands.ts'
export type { Attachment, Prompt } from './conversation/attachments.ts'
export type { ChatEvent, StoredEvent } from './conversation/events.ts'
export { type ConversationSummary, listConversations } from './conversation/session-index.ts'
export { Failure, type FailureKind } from './lib/errors.ts'
export type { Search, Source } from './protocols/search.ts'
export type { Usage } from './protocols/types.ts'
export type { EachOptions, RowInput, RowOutcome } from './rows/library.ts'

/** Opens a new conversation, or with `session` a named one. */
export const open = (options?: OpenOptions): Promise<Chat> => Chat.open(options)

/** Stops the servers and processes that tools started, and removes temporary files. Call it before you exit. */
export const shutDown = (): Promise<void> => runWithStderrConsole(runExitHandlers)
