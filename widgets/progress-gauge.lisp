; A bar that fills over `seconds`. Given a `value`, it shows that instead, as a followed file updates it.
; Returns the value once it reaches `total`, or when `done` is set.
(defcomponent progress-gauge (title seconds value total status done)
  (state
    (ticks 0)
    (goal (fn () (or total 100)))
    (reached (fn ()
      (if (= value nil)
        (* (goal) (min 1 (ratio ticks 0 (* 10 (or seconds 5)))))
        value))))

  (view
    (when title (text title :accent))
    (let ((share (clamp (ratio (reached) 0 (goal)) 0 1)))
      (flex-row :gap 1
        (bar share :width 30 :cursor "" :fill "█" :empty "░" :green)
        (text (pad (floor (* share 100)) 3) "%")
        (text status :muted))))

  (every 100
    (set! ticks (+ ticks 1))
    (when (or done (>= (reached) (goal))) (emit (reached)))))
