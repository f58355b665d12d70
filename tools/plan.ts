// A checklist that the model maintains, stored with the conversation.
import type { Tool } from 'pipechat'
import { attempt, isObject, oneLine, startOrAll } from 'pipechat/kit'

const STATUS_MARKERS = { pending: '[ ]', active: '[>]', done: '[x]', skipped: '[-]' }
const MAX_STEPS = 50
const MAX_TEXT_CHARACTERS = 500

type StepStatus = keyof typeof STATUS_MARKERS

interface Step {
  title: string
  status: StepStatus
  evidence?: string
}

// Models are trained on other agents' to-do tools, so those tools' argument names and statuses are accepted too.
const STEP_LIST_ALIASES = ['steps', 'todos', 'plan', 'todoList', 'todo_list', 'tasks', 'items']
const TITLE_ALIASES = ['title', 'content', 'step', 'task', 'text', 'name', 'description']
/** Aliases are lowercase, with whitespace, `_` and `-` removed. */
const STATUS_ALIASES: Record<StepStatus, string[]> = {
  pending: ['', 'pending', 'todo', 'notstarted', 'open', 'planned', 'queued', 'waiting', 'blocked'],
  active: ['active', 'inprogress', 'doing', 'started', 'running', 'current', 'working'],
  done: ['done', 'completed', 'complete', 'finished'],
  skipped: ['skipped', 'skip', 'cancelled', 'canceled', 'dropped', 'abandoned'],
}

const isNonBlankString = (value: unknown): value is string => typeof value === 'string' && value.trim() !== ''

function parseStatus(rawStatus: string): StepStatus {
  const normalizedStatus = rawStatus.toLowerCase().replace(/[\s_-]/g, '')
  const matchingEntry = Object.entries(STATUS_ALIASES).find(([, aliases]) => aliases.includes(normalizedStatus))
  if (!matchingEntry)
    throw new Error(`Invalid status "${normalizeStepText(rawStatus)}". Expected pending, active, done or skipped.`)
  return matchingEntry[0] as StepStatus
}

function parseStep(rawStep: unknown): Step {
  const fields = isObject(rawStep) ? rawStep : { title: rawStep }
  const isCompleted = fields.completed === true || fields.done === true
  return {
    title: normalizeStepText(TITLE_ALIASES.map((name) => fields[name]).find(isNonBlankString) ?? ''),
    status: parseStatus(String(fields.status ?? fields.state ?? (isCompleted ? 'done' : ''))),
    evidence: isNonBlankString(fields.evidence) ? normalizeStepText(fields.evidence) : '',
  }
}

/** Returns the steps in `args`, or an empty array if the call only reads the plan. */
function parseSteps(args: Record<string, unknown>): Step[] {
  const rawValues = STEP_LIST_ALIASES.map((name) => args[name])
  const parsedValues = rawValues.map((value) => (isNonBlankString(value) ? attempt(() => JSON.parse(value)) : value))
  const rawSteps = parsedValues.find((value) => Array.isArray(value) && value.length > 0) as unknown[] | undefined
  if (rawSteps) return rawSteps.map(parseStep)
  const containsSteps = ([name, value]: [string, unknown]): boolean =>
    isNonBlankString(value)
      ? [...STEP_LIST_ALIASES, ...TITLE_ALIASES].includes(name)
      : Object.keys(value ?? {}).length > 0
  const unexpectedEntry = Object.entries(args).find(containsSteps)
  if (unexpectedEntry)
    throw new Error(`Unexpected argument "${unexpectedEntry[0]}". Expected \`steps\`, an array of {title, status}.`)
  return []
}

/** Updates or appends each of `updatedSteps`, matched by `title`. */
function mergeSteps(currentSteps: Step[], updatedSteps: Step[]): Step[] {
  return [...new Map([...currentSteps, ...updatedSteps].map((step) => [step.title, step])).values()]
}

const isFinished = ({ status }: Step): boolean => status === 'done' || status === 'skipped'

function formatChecklist(steps: Step[]): string {
  const formatStep = ({ title, status, evidence }: Step) =>
    `${STATUS_MARKERS[status]} ${title}${evidence ? ` (${evidence})` : ''}`
  return steps.map(formatStep).join('\n') || 'There is no plan.'
}

function normalizeStepText(text: string): string {
  if (text.length > MAX_TEXT_CHARACTERS)
    throw new Error(`A title or evidence has ${text.length} characters. Expected at most ${MAX_TEXT_CHARACTERS}.`)
  return oneLine(text)
}

/** Validates `proposedSteps` against `currentSteps` and returns the new plan. Finished steps are immutable. */
function revisePlan(currentSteps: Step[], proposedSteps: Step[]): Step[] {
  if (proposedSteps.length > MAX_STEPS)
    throw new Error(`The plan has ${proposedSteps.length} steps. Expected at most ${MAX_STEPS}.`)
  const isNewPlan = currentSteps.every(isFinished) && !proposedSteps.some(isFinished)
  const finishedSteps = isNewPlan ? [] : currentSteps.filter(isFinished)

  const steps = new Map<string, Step>()
  for (const step of proposedSteps) {
    if (!step.title || steps.has(step.title))
      throw new Error(`Invalid step title "${step.title}". Expected a unique, non-empty title.`)
    steps.set(step.title, step)
  }
  for (const step of finishedSteps) {
    if (steps.get(step.title)?.status !== step.status) {
      const hint = 'Keep it in the list unchanged, and add a new step for any further work.'
      throw new Error(`"${step.title}" is ${step.status}. ${hint} The plan is still:\n${formatChecklist(currentSteps)}`)
    }
    if (step.evidence) steps.set(step.title, step)
  }

  const plan = [...steps.values()]
  if (plan.filter(({ status }) => status === 'active').length > 1)
    throw new Error('Only one step can be active. Set the others to pending.')
  return plan
}

export default {
  otherNames: ['TodoWrite'],
  description:
    'Track long work. Send all steps each time. Status: pending, active (one), done or skipped (final; add `evidence`).',
  parameters: {
    type: 'object',
    properties: {
      steps: {
        type: 'array',
        items: {
          type: 'object',
          properties: {
            title: { type: 'string' },
            status: { type: 'string' },
          },
          additionalProperties: true,
        },
      },
    },
    additionalProperties: true,
  },
  readOnly: true,
  pre(args) {
    const steps = parseSteps(args)
    const summary = steps.length > 0 ? `${steps.filter(isFinished).length} of ${steps.length} finished` : 'show'
    return { summary, args: { steps, merge: args.merge === true } }
  },
  run({ steps, merge }, context) {
    let plan = (context.kept() as { steps: Step[] } | undefined)?.steps ?? []
    if (steps.length > 0) {
      plan = revisePlan(plan, merge ? mergeSteps(plan, steps) : steps)
      context.keep({ version: 1, steps: plan }, `The plan:\n${formatChecklist(plan)}`)
    }
    return { text: startOrAll(formatChecklist(plan), context), display: formatChecklist(plan) }
  },
} satisfies Tool<Record<string, unknown>, { steps: Step[]; merge: boolean }>
