// Maps Claude Code's hook events to chat's, with the JSON fields that each one sends to a command.
import type { HookContext, HookEventName, HookEvents } from 'pipechat'
import { getClaudeName, toClaudeInput, toClaudeResponse } from './tool-fields.ts'

type Fields = Record<string, unknown>

export interface EventMapping<Name extends HookEventName = HookEventName> {
  on: Name
  timeoutSeconds?: number
  /** The field of `getFields` to which a matcher applies. Without one, matchers are ignored. */
  matchedField?: string
  /** Returns `undefined` if this occurrence of `on` is not the Claude Code event. */
  getFields(event: HookEvents[Name], context: HookContext): Fields | undefined
}

const getCallFields = (call: HookEvents['tool.before'], context: HookContext): Fields => ({
  tool_name: getClaudeName(call),
  tool_input: toClaudeInput(call, context),
  tool_use_id: call.id,
})

const createStopMapping = (kind: HookContext['session']['kind']): EventMapping<'answer'> => ({
  on: 'answer',
  getFields: ({ text, continuationCount }, { session }) =>
    session.kind === kind ? { stop_hook_active: continuationCount > 0, last_assistant_message: text } : undefined,
})

const defineMapping = <Name extends HookEventName>(mapping: EventMapping<Name>): EventMapping<Name> => mapping

export const EVENT_MAPPINGS: Record<string, EventMapping> = {
  SessionStart: defineMapping({ on: 'session.start', matchedField: 'source', getFields: ({ source }) => ({ source }) }),
  SessionEnd: defineMapping({
    on: 'session.end',
    timeoutSeconds: 1.5,
    matchedField: 'reason',
    getFields: () => ({ reason: 'other' }),
  }),
  UserPromptSubmit: defineMapping({
    on: 'prompt',
    timeoutSeconds: 30,
    getFields: ({ text, input }) => ({ prompt: [input, text].filter(Boolean).join('\n\n') }),
  }),
  PreToolUse: defineMapping({ on: 'tool.before', matchedField: 'tool_name', getFields: getCallFields }),
  PostToolUse: defineMapping({
    on: 'tool.after',
    matchedField: 'tool_name',
    getFields: (call, context) =>
      call.failed ? undefined : { ...getCallFields(call, context), tool_response: toClaudeResponse(call, context) },
  }),
  PostToolUseFailure: defineMapping({
    on: 'tool.after',
    matchedField: 'tool_name',
    getFields: (call, context) => (call.failed ? { ...getCallFields(call, context), error: call.text } : undefined),
  }),
  Notification: defineMapping({
    on: 'notification',
    matchedField: 'notification_type',
    getFields: ({ type, message }) => ({
      message,
      title: 'chat',
      notification_type: type === 'approval' ? 'permission_prompt' : 'idle_prompt',
    }),
  }),
  Stop: createStopMapping('main'),
  SubagentStop: createStopMapping('subagent'),
}

function getPermissionMode({ isAuto, isReadOnly, approvesAll }: HookContext['mode']): string {
  if (isReadOnly) return 'plan'
  if (approvesAll) return 'bypassPermissions'
  return isAuto ? 'acceptEdits' : 'default'
}

export const getCommonFields = (eventName: string, { session, workspace, mode }: HookContext): Fields => ({
  session_id: session.name,
  transcript_path: session.journal ?? '',
  cwd: workspace,
  permission_mode: getPermissionMode(mode),
  hook_event_name: eventName,
  ...(session.kind === 'subagent' && { agent_id: session.name }),
})
